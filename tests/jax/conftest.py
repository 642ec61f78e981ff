from importlib.util import find_spec

if find_spec("jax") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of these tests
