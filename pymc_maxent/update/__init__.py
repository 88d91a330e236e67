"""The model transform, and the graph edits and guards behind it."""
