"""Regions whose noise and scanner offsets come from real rescans of healthy people."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf_shrinkage

from bids_msresponse.simulate.clinic.regions import Regions

BERGEN_REGIONS = (
    "Lateral-Ventricle|Thalamus|Caudate|Putamen|Pallidum|Hippocampus|Amygdala|Accumbens|VentralDC"
    "|Brain-Stem|Cerebellum|CerebralWhiteMatter|_volume$"
)


def _column_names(headers):
    """`Left-Thalamus` and `lh_insula_volume` become `thalamus_L` and `insula_L`."""
    words = headers.str.replace("CerebralWhiteMatterVol", "_white_matter").str.casefold()
    words = words.str.replace(r"[ -]", "_", regex=True).str.removesuffix("_volume")
    words = words.str.replace(r"^(?:left|lh)_(.*)", r"\1_L", regex=True)
    return list(words.str.replace(r"^(?:right|rh)_(.*)", r"\1_R", regex=True))


def _bergen_person(folder, stream):
    names = ("aseg", "lh.aparc.volume", "rh.aparc.volume")
    tables = [pd.read_csv(folder / f"{stream}.{name}.txt", sep="\t", index_col=0) for name in names]
    volumes = pd.concat(tables, axis=1).filter(regex=BERGEN_REGIONS)
    volumes = volumes.drop(columns="CerebralWhiteMatterVol")
    logarithms = np.log(volumes.assign(brain=tables[0]["BrainSegVolNotVent"]))
    return logarithms - logarithms.mean()


def bergen(data, stream="long", people=("sub-1", "sub-2")):
    """FreeSurfer's noise on one scanner. No scanner changed, so offsets are of the noise's kind."""
    noise = pd.concat(_bergen_person(data / "other-tools/bergen" / p, stream) for p in people)
    return Regions(_column_names(noise.columns[:-1]), noise.to_numpy(), 1.5 * noise.to_numpy())


def simon(data):
    """One man on many scanners. Their means are the offsets; what is left in each is the noise."""
    table = pd.read_csv(data / "other-tools/simon.tsv", sep="\t")
    volumes = table.filter(regex="^(Left|Right) ")
    logarithms = np.log(volumes.assign(brain=volumes.sum(axis=1)))
    ageing = np.polynomial.polynomial.polyfit(table["Age"], logarithms, 1)
    departures = logarithms - np.polynomial.polynomial.polyval(table["Age"].to_numpy(), ageing).T
    scanner = departures.groupby([table["institution_name"].str.strip(), table["man_model_name"]])
    scans = scanner["brain"].transform("size")
    noise = (departures - scanner.transform("mean"))[scans > 1]
    noise = noise.mul(np.sqrt(scans / (scans - 1))[scans > 1], axis=0)
    return Regions(_column_names(volumes.columns), noise.to_numpy(), scanner.mean().to_numpy())


def with_shrunken_correlations(regions, copies=20):
    """A few scans show chance correlations, which a composite could learn and so be flattered.

    This makes Ledoit and Wolf's share of each region's noise independent of the others'.
    """
    share = ledoit_wolf_shrinkage(regions.noise / regions.noise.std(axis=0))
    noise = np.tile(regions.noise, (copies, 1))
    apart = np.random.default_rng(0).permuted(noise, axis=0)
    return replace(regions, noise=np.sqrt(1 - share) * noise + np.sqrt(share) * apart)
