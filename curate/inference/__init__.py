"""Networks at work: loading them, finding ears and measuring them."""
