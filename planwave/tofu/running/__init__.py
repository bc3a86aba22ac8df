"""One engine command in an attempt's private folder, and what its end means."""
