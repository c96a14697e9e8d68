"""From a tree in substitutions to a rooted, resolved tree that a clock can date."""
