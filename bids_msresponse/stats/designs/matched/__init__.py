"""The matched design: the trial that a clinic did not run, emulated from its archive.

Every scan at which a patient could have started the drug is a time zero (`time_zeros`). The history
up to it (`covariates`) gives the chance that they would (`propensity`), and the effect is the one
whose removal leaves the later course unrelated to what the doctor did beyond that chance
(`g_estimation`). See Hernán and Robins (2016), and Robins (1994).
"""
