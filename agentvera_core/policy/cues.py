"""The words that the rater listens for, by what they say about a job.

Cues are separated by commas, and a final ``*`` after three letters or more stands for any ending.
Case, accents, punctuation and `FILLER` words do not matter, so "update doc*" also finds "Update the
docs." Where cues overlap the longest is taken. Each list runs English, French, other languages.
"""

FILLER = """
    the a an all our its this these that some any
    le la les l un une des du de d au aux ce cet cette ces notre nos
    el los las del o os da il lo gli der die das den dem het een
"""

# A cue that comes right after one of these is passed over: "no redesign", "don't just rename".
NEGATIONS = """
    no, not, don't, never, without, not just, don't just, no need to,
    sans, pas, aucun, aucune, ni, sin, sem, senza, ohne, kein, keine
"""

# Enough alone for simple.
MECHANICAL = {
    "spelling": """
        typo, typos, spelling, misspel*, mispel*, spellcheck, wording, reword*,
        punctuation, capitali*, uppercase, lowercase, coquille*, faute, fautes,
        orthograph*, ponctuation, majuscule*, minuscule*, point final, reformul*,
        libelle*, errata*, ortogra*, erro digitacao, refuso, refusi,
        errore battitura, tippfehler, rechtschreib*, schreibfehler, typefout*,
        spelfout*, literowk*, опечат*, орфограф*, 错别字, 拼写, 错字, 誤字, タイポ, 오타*
    """,
    "a rename": """
        rename, renaming, move file, git mv, renomm*, deplace fichier,
        renombr*, renome*, cambia nombre, rinomin*, umbenenn*, benenne, hernoem*, zmien nazwe,
        переимен*, 重命名, 改名, リネーム, 名前を変更, 이름 변경*
    """,
    "a version or a date": """
        bump*, pin version, unpin, version number*, patch version, patch release, latest patch,
        lockfile, lock file, copyright, chore, numero version, incremente*, monte version, epingle*,
        sube version, versionsnummer, erhohe, обнови версию, 版本号, バージョン番号
    """,
    "formatting": """
        reformat*, fix formatting, run formatter, format code, run black, prettier, gofmt, rustfmt,
        cargo fmt, isort, ruff, eslint, lint, linter, linting, whitespace, trailing space*,
        trailing comma*, indentation, reindent*, tabs to spaces, line ending*, blank line*,
        final newline, trailing newline, sort import*, alphabeti*, semicolon*,
        formate, formater, formatage, tabulations, trie import*, fin ligne, fins ligne,
        formatea*, formatier*, formatta, alfabet*, отформатир*, 格式化, 整形
    """,
    "tidying": """
        unused, commented out, dead code, leftover, stray, debug print*, print statement*,
        console log, obsolete, unnecessary, spurious, too verbose, noisy, uncomment,
        comment out, inutilise*, non utilise*, code mort, inutile*, decommente*,
        sin usar, no utilizad*, nao utilizad*, inutilizzat*, non utilizzat*, ungenutzt*,
        unbenutzt*, ongebruikt*, nieuzywan*, неиспользуем*, 未使用
    """,
    "documents and housekeeping": """
        readme, changelog, change log, release notes, gitignore, dockerignore, editorconfig,
        codeowners, contributors, license file, license header*, build badge, broken link*,
        dead link*, docstring*, javadoc*, documentation, docs, lien mort, liens morts, lien casse,
        liens casses, contributeurs, journal modifications, notes version, enlace roto,
        link quebrado
    """,
    "a summary or a look-up": """
        summarize, summarise, what version, which version, which file*, how many, list files,
        list todo*, count lines, resume commit*, resume changement*, resumer, quelle version,
        quel fichier, liste todo*, liste fichiers, combien
    """,
    "a routine command": """
        regenerate, revert commit, revert last, tag release, create tag, push tag, chmod,
        run tests and report, ci matrix, regenere*, annule dernier commit, cree tag, pose tag
    """,
    "said to be small": """
        trivial*, one line, one liner, single line, nothing else, cosmetic, mechanical*, verbatim,
        find and replace, search and replace, occurrences, keep both, same shape as,
        rien d'autre, seule ligne, cosmetique, mecanique*, garde deux
    """,
}

# Two of these meanings together make a short prompt simple.
LEANS_SIMPLE = {
    "a small edit": """
        remove, delete, drop, replace, change, set, update, pin, correct, revert,
        mark, skip, tag, close, disable, enable, re enable, hide, sort, copy,
        increase, raise, lower, move, swap, print, document, translate, append,
        turn off, turn on, supprim*, retire*, enleve*, remplac*, modifie*, mets,
        mettre, mise jour, corrige*, desactive*, masque, passe, passer, trie, trier,
        augmente*, deplace*, traduis, elimina*, borra*, reemplaz*, cambia*,
        actualiz*, atualiz*, remova, substitu*, altere, corrija, corregir, correggi,
        korrigier*, aggiorn*, rimuov*, sostitu*, entfern*, losche, ersetz*, andere,
        aktualisier*, verwijder*, vervang*, usun, zmien, удали*, замени*, обнови*,
        删除, 替换, 更新, 削除, 変更
    """,
    "text or a setting": """
        doc, comment, comments, label, title, heading, text, link, links, url,
        message, colour, color, footer, banner, button, checkbox, font, placeholder,
        tooltip, logo, icon, favicon, version, versions, dependency, year,
        constant*, default, timeout, flag, flags, log, logs, logging, log level,
        warning*, import, imports, name, prefix, wiki, folder, screenshot*, strings,
        stale, old, badge*, license, licence, formatting, quotes, port, config,
        configuration, commentaire*, titre, texte, lien, liens, couleur, pied page,
        bandeau, dossier, fichier, ancien*, defaut, bouton, annee, delai,
        dependance, avertissement*, comentario*, kommentar*, farbe, colore, cor,
        texto, titulo, versao, versione, versie, wersj*, версию, バージョン
    """,
    "a plain mistake": """
        wrong, incorrect*, missing, outdated, out of date, should, instead of, off by one,
        not passing, not displayed, not shown, forgot*,
        mauvais*, manquant*, errone*, perime*, devrait, lieu, oubli*
    """,
}

# Ordinary work. One of these rules out simple, and hard unless a clear cue says so.
BOUNDED = {
    "behaviour to write or to judge": """
        add test*, write test*, regression test*, unit test*, with test*, and test*, review,
        endpoint, paginat*, crash*, backport, triage, lint rule, write script, when, unless,
        add option, add button, add command, add flag, dialog, retry, retries, error message*,
        ajoute test*, ajouter test*, ecris test*, avec test*, et test*,
        tests unitaires, relis, revue, plante, quand, lorsque, lorsqu, ajoute option, ajoute bouton,
        ajoute commande, permets, pruebas, testes
    """,
}

# Two of these meanings together make hard.
LEANS_HARD = {
    "breadth": """
        across, entire, whole, everywhere, codebase, monorepo, circular, end to end, services,
        platform*, backward*, tout, toute, tous, ensemble, entier*, plateforme*, retrocompatib*,
        toda, gesamte*
    """,
    "something new": """
        implement*, introduce, build, create, allow, ability, provide, support, integrate, make,
        construis, cree, creer, rends, rendre, integre, prise en charge, mets en place
    """,
    "reshaping": """
        refactor*, improve*, simplify, split, extract, unify, consolidate, convert, migration*,
        refactoris*, amelior*, decoupe*, scinde*, unifie*
    """,
    "a large part": """
        framework, engine, compiler, interpreter, jit, real time, collaborative,
        type checker, type system, scheduler, runtime, protocol*, infrastructure,
        architect*, abstraction, layer, pipeline, provider, connector, service,
        system, api, registry, deploy*, integration, monitoring, plugin*, moteur,
        compilateur, temps reel, ordonnanceur, couche, systeme, arquitect*,
        arquitet*, architettur*, architektur*, архитектур*, 架构, アーキテクチャ
    """,
    "speed or scale": """
        latency, throughput, p99, p95, optimi*, scale, scaling, scalab*, slow*, faster, memory, cpu,
        bulk, million*, billion*, traffic, 10x, 100x, cluster*, multi node, multi region,
        partition*, latence, debit, memoire, lent, lente, lenteur*, milliard*, latencia, latenz
    """,
    "guarantees": """
        security, audit, consistency, inconsisten*, replicat*, failover, encrypt*, transaction*,
        guarantee*, reproducible, idempoten*, atomic*, isolation, resilien*, concurren*, async*,
        securite, coheren*, incoheren*, chiffrement, garanti*, concorren*, nebenlaufig*, 并发
    """,
    "an unclear fault": """
        sometimes, why, only on, only in, only when, hangs, freezes, production, nan, drift*,
        diverge*, grows, never locally, not locally, parfois, pourquoi, seulement en, uniquement en,
        prod, fige, grimpe, por que, warum, perche
    """,
}

# Enough alone for hard.
OPEN_ENDED = {
    "a cause to find": """
        investigat*, diagnose, root cause, find out why, figure out why, figure out what,
        work out, track down, find why, find cause, find where, understand why, hunt down, bisect,
        unexplained, nobody knows, no one knows, no idea, unknown cause, mysterious*,
        enquete*, investigu*, diagnostique*, trouve pourquoi, trouver pourquoi, trouve cause,
        trouver cause, cause racine, cause profonde, comprends pourquoi, comprendre pourquoi,
        trouve origine, trouve d'ou, d'ou ca vient, identifie cause, inexplique*, personne ne sait,
        investiga, averigua*, causa raiz, encuentra causa, descubr*, indaga*, scopri, untersuch*,
        ursache*, finde heraus, onderzoek*, oorzaak, zbadaj, przyczyn*, расследу*, выясни*,
        причин*, 排查, 调查, 調査, 原因, 원인*
    """,
    "a fault that comes and goes": """
        intermittent*, sporadic*, randomly, occasional*, nondeterminis*, non determinis*,
        heisenbug, only in production, under load, under heavy, cannot reproduce, can't reproduce,
        aleatoirement, sporadique*, temps en temps, sous charge, sous forte charge,
        intermitent*, esporadic*, sporadisch*, gelegentlich*, bajo carga, unter last,
        偶发, 间歇, 断続的
    """,
    "concurrency or memory": """
        deadlock*, livelock*, race, races, thread safe*, lock free, memory leak*,
        leaks memory, corruption, corrupts, segfault*, use after free, data loss,
        exactly once, consensus, raft, paxos, crdt*, linearizab*, fault toleran*,
        high availability, interblocage*, fuite memoire, fuites memoire,
        perte donnees, haute disponibilite, condicion carrera, fuga memoria,
        vazamento memoria, speicherleck*, datenverlust, geheugenlek*, wyciek*,
        утечк*, гонк*, 死锁, 内存泄漏, 竞态, デッドロック, メモリリーク
    """,
    "design or research": """
        design, redesign*, rearchitect*, re architect*, rethink*, trade off*,
        tradeoff*, from scratch, spike, poc, proof of concept, feasibility,
        threat model, security audit, audit codebase, prove, formally, concoi*,
        concevoir, conception, repens*, refonte, refond*, faisabilite,
        audit securite, prouve, disena*, redisena*, projete, redesenh*, progetta*,
        riprogett*, entwirf, entwerf*, ontwerp*, zaprojektuj, спроектир*, 设计, 設計,
        설계*
    """,
    "performance work": """
        performance, bottleneck*, load test*, halve, in half, performances, goulot*,
        divise par deux, rendimiento, desempenho, prestazioni, производительност*,
        性能
    """,
    "a system-wide change": """
        rewrite, overhaul*, migrate, monolith*, microservice*, multi tenan*, multitenan*, shard,
        sharding, zero downtime, without downtime, no downtime, distributed, decouple, untangle,
        offline first, work offline, to rust, to kotlin,
        reecri*, migre, migrer, sans interruption, sans coupure, distribue*, decoupl*, hors ligne,
        multi locataire*, reescrib*, reescrev*, migra, migrar, migrier*, riscriv*, herschrijf,
        przepisz, перепиш*, 迁移, 重写, 移行
    """,
}
