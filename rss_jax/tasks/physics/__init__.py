"""Physics for tasks on a MuJoCo model: our step in JAX (`engine`), and C MuJoCo as its judge (`judge`)."""
