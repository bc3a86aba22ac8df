"""Everything in planwave that needs no Prefect."""
