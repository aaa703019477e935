"""The network of Le et al. 2012: untied local filters, split across workers by image region."""
