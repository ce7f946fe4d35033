"""Small helpers that any layer may use. They import nothing from the rest of Ripresa."""
