"""The way from a seed to a step. Internal: `pfl` and `pfl.authoring` export what is public.

A `World` (settings and a `Stack` of layers) has `generate` draw terrain and place each layer's
tiles, which gives `Lakes`. The layers' dynamics turn those into the `Tables` of `CompiledLakes`.
`step` moves agents through the tables, and `solve` finds their exact values.
"""
