"""The Stability page's choices, its diagnoses and its examples."""
