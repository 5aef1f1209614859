"""How the hidden state moves: in steps, in stays, or in continuous time. Each gives plain moves."""
