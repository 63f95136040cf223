"""Long work on footage. One runner takes frames from sources through stages to sinks."""
