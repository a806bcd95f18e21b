"""The hand-written files of AWS's workshop: checking them, and making a cluster file of them."""
