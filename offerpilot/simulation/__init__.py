"""Run the production policy against populations whose truth is known."""
