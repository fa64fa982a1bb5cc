"""ClientApps to copy, example models, and a site's files.

- prediction_sharing, label_sharing, private_sharing and own_rule each have the ClientApp for the
  ServerApp of the same name in strategies/.
- nets, augment, centroids, images and texts have the models that simulations/ names.
- edge/ has the files of a real site.
"""
