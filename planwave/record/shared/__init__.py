"""A record that a team shares, in a bucket or a folder."""
