"""What users call: thin fronts over the layers below."""
