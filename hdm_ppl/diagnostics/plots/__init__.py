"""Pictures of results. They are matplotlib figures, made without pyplot."""
