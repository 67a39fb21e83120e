"""The checks of a trainer that samples its own data. Both the observer and a hand-written trace feed them."""
