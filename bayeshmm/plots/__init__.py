"""Pictures and pages, as functions of plain records and arrays."""
