"""The agents, the export and the compiled loop: the only folder here that imports TensorFlow."""
