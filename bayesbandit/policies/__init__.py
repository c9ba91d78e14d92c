"""From a posterior to an arm."""
