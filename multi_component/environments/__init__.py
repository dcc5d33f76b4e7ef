"""Where experience comes from: Gymnasium, in-graph tasks, and the curriculum over them."""
