"""The two levels as Nipype graphs. Only this layer imports Nipype."""
