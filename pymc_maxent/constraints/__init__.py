"""The constraint language, and its lowering to features and targets."""
