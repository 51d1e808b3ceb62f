"""The usual treatments of MS, under one name each, however a registry writes them."""

import re
import unicodedata
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from math import inf


class Role(Enum):
    """What a row of the treatments table is."""

    DISEASE_MODIFYING = auto()
    STEROIDS = auto()
    """A course for a relapse, which is an event and no change of treatment."""
    NOT_DISEASE_MODIFYING = auto()
    """A treatment of symptoms, or a row that says there was none."""
    UNLISTED = auto()
    """Taken to be disease-modifying, under the name that the user gave it."""


@dataclass(frozen=True)
class Drug:
    """A treatment.

    `acts_on_days` is how long it goes on acting after its last dose, unless another is started.
    Antibodies against CD20 are given every six months. Immune reconstitution is given once or in
    two short courses, and is meant to last.
    """

    name: str
    role: Role = Role.DISEASE_MODIFYING
    acts_on_days: float = 0


_SPELLINGS = {
    Drug("interferon beta"): "interferon interferons interferone ifn ifnb ifnbeta peginterferon "
    "avonex rebif plegridy betaferon betaseron extavia",
    Drug("glatiramer acetate"): "glatiramer glatirameracetat ga copaxone glatopa brabio clift",
    Drug("teriflunomide"): "teriflunomid aubagio",
    Drug("dimethyl fumarate"): "dimethyl dimethylfumarate dimethylfumarat dmf tecfidera",
    Drug("diroximel fumarate"): "diroximel vumerity",
    Drug("monomethyl fumarate"): "monomethyl bafiertam",
    Drug("fingolimod"): "gilenya tascenso fty fty720",
    Drug("siponimod"): "mayzent",
    Drug("ozanimod"): "zeposia",
    Drug("ponesimod"): "ponvory",
    Drug("natalizumab"): "tysabri tyruko ntz",
    Drug("daclizumab"): "zinbryta",
    Drug("ocrelizumab", acts_on_days=183): "ocrevus ocr",
    Drug("rituximab", acts_on_days=183): "mabthera rituxan truxima rixathon ruxience rtx",
    Drug("ublituximab", acts_on_days=183): "briumvi",
    Drug("ofatumumab"): "kesimpta",
    Drug("alemtuzumab", acts_on_days=inf): "lemtrada campath",
    Drug("cladribine", acts_on_days=inf): "cladribin mavenclad",
    Drug("stem cell transplant", acts_on_days=inf): "hsct ahsct transplant transplantation",
    Drug("mitoxantrone"): "mitoxantron novantrone",
    Drug("azathioprine"): "azathioprin imuran imurek",
    Drug("steroids", Role.STEROIDS): "steroid corticosteroid corticosteroids methylprednisolone "
    "ivmp solumedrol medrol prednisolone prednisone dexamethasone",
    Drug("none", Role.NOT_DISEASE_MODIFYING): "no untreated naive never washout fampridine "
    "dalfampridine fampyra ampyra baclofen tizanidine sativex nabiximols gabapentin pregabalin "
    "amantadine modafinil vitamin cholecalciferol",
}
DOSE = re.compile(r"\b\d[\d.,]* ?(?:mg|mcg|[uμ]g|g|ml|iu|miu)\b")
_BY_WORD = {
    word: drug for drug, words in _SPELLINGS.items() for word in (drug.name, *words.split())
}


@cache
def drugs_named(text: str) -> tuple[Drug, ...]:
    """Return the treatments that `text` names: one, unless it mixes several that are listed.

    Letter case, accents, trade marks and doses do not count. A name that is not listed is kept.

    Examples
    --------
    >>> [drugs_named(text)[0].name for text in ("TYSABRI® 300 mg", "IFN-β 1a", "Alphamab ")]
    ['natalizumab', 'interferon beta', 'alphamab']
    """
    plain = unicodedata.normalize("NFKD", re.sub("[®™]", " ", text)).casefold()
    plain = unicodedata.normalize("NFC", re.sub(r"[\u0300-\u036f]", "", plain))
    words = re.findall(r"[^\W_]+", DOSE.sub(" ", plain))
    found = dict.fromkeys(_BY_WORD[w] for w in (" ".join(words), *words) if w in _BY_WORD)
    if any(drug.role is Role.DISEASE_MODIFYING for drug in found):
        return tuple(drug for drug in found if drug.role is Role.DISEASE_MODIFYING)
    # "Drug no 2" names a drug, so only a first word can say that there was none.
    others = [d for d in found if d.role is Role.STEROIDS or _BY_WORD.get(words[0]) == d]
    return (others[0] if others else Drug(" ".join(words) or text, Role.UNLISTED),)
