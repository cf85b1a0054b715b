"""The task contract, the registry, physics, and the robots. Importing this package loads none of them."""
