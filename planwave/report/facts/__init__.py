"""What every view says of a report, before it is formatted."""
