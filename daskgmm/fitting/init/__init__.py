"""Where EM begins: starts, and the search that splits and prunes their components."""
