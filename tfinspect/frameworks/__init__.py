"""One package for each kind of model, which reads it as a Graph and asks a live one what it saves and loads."""
