"""Made-up fleets, plans and reports."""
