"""The rules by which agents share a lake, on (env, agent) arrays. Internal."""
