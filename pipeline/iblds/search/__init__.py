"""Compiled nearest-neighbour search: the distance, the case base, a scan and an M-tree."""
