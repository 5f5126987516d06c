"""An agent that is driven step by step on the real thing, and the files that it is saved in."""
