"""Numbers, scale words, clock times, ordinals and units: parsed by one locale, and verified and written in another."""
