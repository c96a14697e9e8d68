"""Parameters, transforms, priors, components and providers."""
