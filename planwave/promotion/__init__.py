"""`promote`: chooses each wave's commit from the record, and runs ordinary rollouts of those commits."""
