"""`tailwise sweep`: seeds and searches on Ray Tune, ranked by a risk objective."""
