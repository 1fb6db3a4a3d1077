"""How far each webhook has come in the history of events."""
