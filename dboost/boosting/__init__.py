"""The stage loop, its rules, and the growing of trees from summed histograms."""
