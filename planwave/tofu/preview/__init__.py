"""Plans with what the upstreams' plans foresee, from a copy of the code."""
