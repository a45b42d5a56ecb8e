"""An engine's reply: put together from its chunks, ended at a stop string, and read for its answer."""
