"""From a posterior to tables, ArviZ data, findings and plots."""
