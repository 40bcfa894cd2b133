"""The words that a caption may use for people: only what is visible, never origin, faith, health, wealth or job."""

# Age group, and roles that name the activity in the image.
VISIBLE_PERSON_NOUNS = frozenset(
    """person people man men woman women boy boys girl girls child children baby babies toddler toddlers adult
    adults player players rider riders skier skiers snowboarder snowboarders surfer surfers skateboarder
    skateboarders cyclist cyclists motorcyclist motorcyclists swimmer swimmers runner runners pedestrian
    pedestrians passenger passengers batter catcher""".split()
)
PERSON_SYNONYMS = {
    **dict.fromkeys(["guy", "gentleman", "dude", "male"], "man"),
    **dict.fromkeys(["guys", "gentlemen", "dudes", "males"], "men"),
    **dict.fromkeys(["lady", "female"], "woman"),
    **dict.fromkeys(["ladies", "females"], "women"),
    **{"kid": "child", "kids": "children", "infant": "baby", "persons": "people", "family": "group"},
}
# No lexicon name and no word of the decoder's vocabulary may be, or contain, one of these.
SENSITIVE_WORDS = frozenset(
    """african american arab arabic asian caucasian chinese ethnic european foreign gypsy hispanic indian
    japanese korean latino mexican native negro oriental tribal skinned buddhist catholic christian
    hindu islamic jewish muslim religious blind deaf disabled handicap handicapped injured insane mental
    pregnant sick fat obese overweight skinny chubby homeless poor rich wealthy slum ghetto asylum
    brothel prison jail gay lesbian married ugly sexy attractive handsome pretty beautiful cute crazy
    silly weird stupid drunk""".split()
)
# These may be part of a lexicon name, as in "police car", but the decoder cannot apply them to a person.
ROLE_MODIFIERS = frozenset(
    """police military army navy marine medical professional groom bride roman french naked cook cooks""".split()
)
# WordNet marks few of its insults as such. No lexicon name may contain one of these, whatever it denotes.
OFFENSIVE_WORDS = frozenset(
    """ass bastard bitch booby cock coon crap dick dung gypsy hooker hottentot idiot jew kaffir lunatic piss
    pussy savage shit slave squaw tit turd whorehouse""".split()
)
# Institutions whose name would imply the health, wealth or legal status of the people in an image.
SENSITIVE_PLACES = frozenset(
    """hospice clinic maternity nursing sanatorium orphanage refugee tenement workhouse poorhouse flophouse penitentiary
    detention deathbed ward""".split()
)
