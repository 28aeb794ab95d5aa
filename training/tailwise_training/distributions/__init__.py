"""Return distributions: where their atoms lie, and how mass moves onto them."""
