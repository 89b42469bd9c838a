"""Named digests of all that a shipped function runs and reads. Outputs store them.

A `Signature` is taken at each map, so it is cheap and looks at one module. These are taken only by
an update, from the pickle that the tasks get, and follow the user's own modules.
"""
