"""Find the lesions that a report quotes, and set its words beside what was measured."""
