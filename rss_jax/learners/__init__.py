"""Networks and learners, which know tasks only through their contract. Importing this package loads none of them."""
