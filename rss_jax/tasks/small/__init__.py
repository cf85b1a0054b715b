"""Systems of a few states, whose true safe sets can be found on a grid."""
