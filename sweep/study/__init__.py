"""One cell: the loop, its journal, the strategies, the choice of a champion and its export."""
