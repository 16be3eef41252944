"""Where bytes live: addresses, arrays, devices, their streams, and pools of buffers."""
