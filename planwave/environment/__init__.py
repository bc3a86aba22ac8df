"""The variables and arguments that the engines read, and what planwave does with each."""
