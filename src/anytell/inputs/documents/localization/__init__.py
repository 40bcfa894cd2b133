"""String catalog formats."""
